"""The record of audits: the ledger, reconciling it with the source, the current state, and the run."""
