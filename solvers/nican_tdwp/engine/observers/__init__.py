"""What is read off the wave packet as it passes, at each collision energy."""
