"""torchvision, torchaudio and their like, against torch."""
