"""The discovery pool answers Discover."""
