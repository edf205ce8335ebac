"""What tasks with several classes or labels share: they are watched through binary views."""
