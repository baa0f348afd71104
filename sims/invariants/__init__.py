"""What swimpool promises, checked on each event as it happens. A breach raises `Violation`."""
