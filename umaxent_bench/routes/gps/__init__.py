"""From a log of GPS fixes to the routes that they allow."""
