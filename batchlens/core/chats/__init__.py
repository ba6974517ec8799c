"""Raw chats and texts, prepared as their trainers prepare them."""
