"""Records, links, prediction types, text formatting and the base class of results."""
