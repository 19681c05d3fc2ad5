"""The journal and the ledger. Operations are plain functions of a transaction, shared by every database."""
