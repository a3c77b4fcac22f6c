"""Tables and plots as HTML with inline SVG, for notebooks and the preview page. No scripts."""
