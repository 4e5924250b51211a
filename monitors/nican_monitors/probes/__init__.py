"""Each probe reads one kind of resource. What it cannot know is None, never 0."""
