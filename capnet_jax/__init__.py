"""CAPNet: context and attribute perception for pedestrian detection (Zhu et al., 2023)."""
