"""A frame in, a result out, on the fastest back end."""
