"""Goals: scheduling, claiming and finishing them, and settling what lies between them."""
