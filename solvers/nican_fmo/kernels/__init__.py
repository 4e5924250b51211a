"""The compiled loops. Every constant that they are compiled with belongs in this folder."""
