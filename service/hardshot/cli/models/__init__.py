"""Commands on folders of images and models. The only part of the service that loads torch, and
only once one of them runs."""
