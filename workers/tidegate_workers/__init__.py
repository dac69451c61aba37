"""The worker: runs tools behind the gate, and signs their receipts."""
