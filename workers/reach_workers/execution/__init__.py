"""The execution pool: admits a call, and sees it through the fast lane or into the ledger."""
