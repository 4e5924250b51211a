"""One job as the manager sees it: its state, its slots, its ranks' health and its reports."""
