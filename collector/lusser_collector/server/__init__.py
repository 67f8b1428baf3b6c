"""The collector's process: everything between the network and the store."""
