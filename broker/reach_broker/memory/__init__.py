"""What the broker remembers: sessions, lessons, how capabilities fare, and better wording for them."""
