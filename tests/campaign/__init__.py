"""Every verb on every cloud under seeded faults, judged by the emulators' own state."""
