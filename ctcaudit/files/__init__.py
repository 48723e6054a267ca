"""Reading text, writing outputs, and the stores that are kept between runs."""
