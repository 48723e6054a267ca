"""What an audit finds: codes, findings, their tally, the gates and the report."""
