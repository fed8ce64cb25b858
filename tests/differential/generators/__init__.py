"""One module per family of operators. The harness imports every module here."""
