"""Every option, declared once. Its flag, its config key and its Python keyword come from that."""
