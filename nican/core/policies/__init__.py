"""Which task runs on which ranks next. Each policy is a `nican.policies` entry point."""
