"""The script that Streamlit runs for each change of a page."""

from lusser_dashboard.site import show

show()
