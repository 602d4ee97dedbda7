"""What is served over HTTP: the API, the page, and the guard before both."""
