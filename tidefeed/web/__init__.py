"""The HTTP gateway and the dashboard."""
