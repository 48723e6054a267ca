"""The results of an audit: findings, their counts, the pass or fail decision, and reports."""
