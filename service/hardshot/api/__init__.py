"""The JSON routes. They parse, call an action and render."""
