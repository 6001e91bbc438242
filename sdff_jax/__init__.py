"""SDFF: boosted trees over channel features propose people, and a ResNet scores them again."""
