"""The provider of sandboxes on Vercel."""
