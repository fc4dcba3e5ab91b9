"""Telling keys and users apart, from the command line."""


def test_a_key_is_listed_by_label_and_prefix_and_a_name_like_another_is_warned_of(local):
    first = local.cli("admin", "keys", "create", "robin", "--label", "the gate's camera")
    listed = local.cli("admin", "keys", "list").stdout.splitlines()
    assert first.stdout[:8] in next(line for line in listed if "the gate's camera" in line)
    assert "Warning" not in first.stderr + local.cli("admin", "keys", "create", "robin").stderr
    second = local.cli("admin", "keys", "create", "Robin")
    assert "cannot see the episodes of 'robin'" in second.stderr
