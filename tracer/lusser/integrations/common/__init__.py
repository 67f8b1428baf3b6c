"""What the guards of the frameworks rest on. Only a module named after a framework imports it."""
