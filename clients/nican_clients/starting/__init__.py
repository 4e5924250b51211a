"""How a rank starts, joins its job and ends."""
