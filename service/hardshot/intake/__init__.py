"""From an upload, in any of its forms, to one manifest of an episode's images."""
