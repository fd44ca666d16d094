"""Pictures and pages. Each page is one file that works offline."""
