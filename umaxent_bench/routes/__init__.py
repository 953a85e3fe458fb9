"""Route choice on a street network, from exact routes or GPS."""
