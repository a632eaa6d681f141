"""The Vercel Sandbox HTTP API, as a face on local sandboxes."""
