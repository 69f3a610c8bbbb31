"""The benchmark of the Seq2Slate paper, on any LETOR files."""
