"""The backend of `useChat` for a web service with any number of workers, in no particular framework."""
