"""What an n-mer feels from outside itself."""
