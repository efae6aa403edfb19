"""Silver: typed history, current rows and quarantine, from Bronze and the contract alone."""
