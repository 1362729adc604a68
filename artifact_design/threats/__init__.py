"""What an attacker may change. Attacks, defences and certificates share these objects."""
