"""The Vercel Sandbox HTTP API, served from local sandboxes."""
