"""The HTML report: its page, templates, charts and embedded media."""
