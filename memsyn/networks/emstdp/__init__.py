"""A spiking network that learns by error-modulated STDP, in software or on crossbars."""
