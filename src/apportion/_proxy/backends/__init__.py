"""The model servers: finding them, scraping them, their health and the connections to them."""
