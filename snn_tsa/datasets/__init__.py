"""A whole data set, explained into one file in bounded memory."""
