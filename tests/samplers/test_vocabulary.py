from toy_vocabulary import build_vocabulary


def test_labels_show_spaces_line_breaks_and_partial_bytes():
    vocab = build_vocabulary([b" a", b".\n", b"\xe2", b"\x00", b""])
    assert [vocab.format_token(token) for token in range(5)] == ["␣a", ".↵", "\\xe2", "\\x00", "[4]"]
