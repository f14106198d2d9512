"""The peers, written as a competent user would write them."""
