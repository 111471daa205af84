"""Written by scripts/generate_protos.py. Import these classes from kerasrl.wire.messages."""
