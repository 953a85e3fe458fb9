"""What every subject needs: checked arrays, labels, limits, threads, tables and archives."""
